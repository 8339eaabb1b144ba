"""The plain records that every layer shares: what a user can ask of a fit, and what it reports."""
