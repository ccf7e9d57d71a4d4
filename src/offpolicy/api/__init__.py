"""The public functions and classes. They translate what users pass, and the layers below do the work."""
