from tests.stored_data.test_every_release import RECORDINGS, serve

__all__ = ["RECORDINGS", "serve"]
