"""The stages of a build. `driver.py` has the order in which they run."""
