"""The browser, the files and the terminal, around the agent for web tasks."""
