"""The recording's file: reading, writing, recovery and compression."""
