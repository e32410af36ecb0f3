"""Records a notebook's cell. Put this line at the top of the cell, and run it:

    import hotfuse; hotfuse.record()

Everything else is done by the `hotfuse` command.
"""

from hotfuse_record.cell import record, step

__all__ = ["record", "step"]
