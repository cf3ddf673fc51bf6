"""What the editor's panels show. All is decided and reduced here, and the panels only draw it."""

from typing import Any

Json = dict[str, Any]


class CannotShow(Exception):
    """Its message is for the user."""
