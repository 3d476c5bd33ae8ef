"""The dashboard's tests, by screen; test_dashboard.py runs them."""
