"""The package as a whole: public API, stored formats, layering, manual and examples."""
