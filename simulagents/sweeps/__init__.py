"""`simulagents compare`: from a config to a folder of runs."""
