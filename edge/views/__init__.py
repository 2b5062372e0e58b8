"""What people look at: the live page, the report, status and watch. A node imports none of it unasked."""
