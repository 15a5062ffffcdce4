"""Notices, replayed spending, and results that keep their types.

All three live in the records' JSON, and older records take the defaults. So no table changes, and
any role that may write can migrate. The version keeps out a Shakeout that would misread them.
"""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
