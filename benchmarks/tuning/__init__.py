"""`hotfuse tune` on other people's models, measured again by code that shares nothing with it."""
