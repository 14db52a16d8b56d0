import pytest
from support.browser import guarded_page


@pytest.fixture
def page():
    with guarded_page() as page:
        yield page
