import subprocess
import sys
from pathlib import Path


def test_a_site_with_users_csrf_uploads_and_class_based_views(tmp_path):
    site = Path(__file__).with_name("django_site.py")
    result = subprocess.run(
        [sys.executable, "-P", site, tmp_path / "site.db"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
