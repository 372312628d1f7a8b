from tests.docs.tutorial import follow
from tests.support.browser import launch_chromium


def test_the_tutorial_goes_as_it_says(tmp_path):
    with launch_chromium() as chromium:
        follow(chromium, tmp_path)
