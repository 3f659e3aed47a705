"""The FastAPI app and what it keeps."""
