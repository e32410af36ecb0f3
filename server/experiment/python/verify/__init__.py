"""Checks hotfuse's fixes: runs the old and the new code on the same inputs, and times both.

The cases are at the end of this script. `python SCRIPT` runs them all, and `python SCRIPT 2 3` those two.
Each prints one line of JSON.
"""
