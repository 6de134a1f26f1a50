"""The experiments of two papers, as ordinary study files."""
