"""What the command line does. Its arguments are parsed in `tfhybrid_cli`."""
