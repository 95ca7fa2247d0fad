"""What turns texts into vectors: a pretrained transformer or a Flair embeddings object, behind one protocol."""
