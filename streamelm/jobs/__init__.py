"""What the commands and the estimators both do, one function for each."""
