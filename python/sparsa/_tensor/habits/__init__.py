"""The spellings of other libraries: aliases of our methods, and advice where there is none."""
