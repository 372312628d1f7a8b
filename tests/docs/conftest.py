from tests.cli.conftest import workplace  # noqa: F401
from tests.support.sandbox import box, embedded  # noqa: F401
