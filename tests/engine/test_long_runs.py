from tests.chat import corpus
from tests.engine.test_process import run


def test_a_long_run_of_one_character_does_not_overflow_the_tokenizer():
    run(
        """
        model = Model(path, vocab_only=True)
        for text in ["a" * 200_000, " " * 200_000, "一" * 100_000, "a" * 999 + "<|x|>" * 999]:
            pieces = model._runtime._engine.vocabulary.pieces
            assert b"".join(pieces[token] for token in model.tokenize(text)) == text.encode()
        """,
        corpus.vocabulary("deepseek-llm"),
    )
