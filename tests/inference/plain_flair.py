from flair.data import DataPair, Sentence


def pair_for_plain_flair(model, text, text_pair):
    """The manual's way to cut a pair without this package."""
    tokenizer = model.embeddings.tokenizer

    def size(words):
        return len(tokenizer(words, is_split_into_words=True, add_special_tokens=False).input_ids)

    room = tokenizer.model_max_length - tokenizer.num_special_tokens_to_add() - size([model.sep.strip()])
    share = max(room - size([token.text for token in Sentence(text_pair)]), room // 2)
    words = [token.text for token in Sentence(text)][:room]
    while words and size(words) > share:
        word = words.pop()
        if len(word) > 20:
            words.append(word[: len(word) // 2])
    return DataPair(Sentence(words), Sentence(text_pair))
