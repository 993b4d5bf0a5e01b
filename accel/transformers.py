"""transformers' own command line, with Accel imported: python -m accel.transformers serve MODEL"""

from transformers.cli.transformers import app

if __name__ == "__main__":
    app()
