"""The linserve service."""
