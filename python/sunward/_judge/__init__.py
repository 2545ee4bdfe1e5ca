"""The processes that `sunward bench` starts for what only Python can run. They judge nothing."""
