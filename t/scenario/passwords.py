"""Basic authentication, for both its ends."""

import base64


def one_user(lab, realm="staff"):
    """The directives that admit ann, whose password is "right"."""
    users = lab.file("users", "ann:{PLAIN}right\n")
    return f"auth_basic {realm}; auth_basic_user_file {users};"


def basic(pair):
    return {"Authorization": "Basic " + base64.b64encode(pair.encode()).decode()}
