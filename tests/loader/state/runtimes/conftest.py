from local_index import index

__all__ = ["index"]
