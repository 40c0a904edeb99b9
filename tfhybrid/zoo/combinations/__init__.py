"""The parts of CMCT."""
