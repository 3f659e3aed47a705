"""Files to Graph."""
