"""Measurements that need a GPU. They are never run as tests."""
