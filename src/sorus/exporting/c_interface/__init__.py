"""The functions that an export's header declares, written in the kernel language."""
