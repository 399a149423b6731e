"""The array frameworks: their arrays, and running a call on them. Nothing here knows a tensor."""
