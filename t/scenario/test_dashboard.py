"""The dashboard, in Chromium.

The tests are in dashboard/, by screen. They are collected here so that one process runs them all,
with one browser and one nginx for each store.
"""

# ruff: noqa: E402, F401, F403

import pytest

pytest.register_assert_rewrite("dashboard")

from dashboard.frame import *
from dashboard.markdown import *
from dashboard.overview import *
from dashboard.playground import *
from dashboard.rig import browser, page, site, sites, stored
from dashboard.task import *
from dashboard.tasks import *
