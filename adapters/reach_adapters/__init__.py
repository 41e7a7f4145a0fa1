"""The code that speaks to tools and webhooks."""
