"""Other libraries' sparse arrays, and what the frameworks are told about ours."""
