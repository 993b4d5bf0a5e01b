"""Where steps run: in this process, or in workers under any launcher."""
