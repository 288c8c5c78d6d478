"""The way to a workspace's background process.

Every client keeps a relay running, so only `listener` may import more than the lightest modules.
"""
