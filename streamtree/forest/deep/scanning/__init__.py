"""Multi-grained scanning: forests that turn the windows of a sequence or an image into features."""
