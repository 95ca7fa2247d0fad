import json

from flair_ranker import load_corpus


def write(folder, files):
    """A list is written as JSON Lines, and a dict as indented JSON."""
    for name, content in files.items():
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        content = json.dumps(content, indent=1) if isinstance(content, dict) else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name if len(files) == 1 else folder


def load(folder, files, **options):
    return load_corpus(write(folder, files), **options)


def spans(corpus, split="train"):
    return [[(span.text, span.tag) for span in own.get_spans(corpus.label_type)] for own in getattr(corpus, split)]


def classes(corpus, split="train"):
    return [sorted(label.value for label in own.get_labels(corpus.label_type)) for own in getattr(corpus, split)]


def warned(corpus):
    return " ".join(corpus.check().warnings)
