import pytest

import workbench
from tests.support import seed_vocabularies


@pytest.fixture(scope="module")
def opened():
    """Opens a tokenizer once a module. OpenAI's vocabularies come from the shared data, never from their host."""
    tokenizers = {}

    def open_by_name(name):
        if name not in tokenizers:
            if name.endswith("_base"):
                seed_vocabularies()
            tokenizers[name] = workbench.load_tokenizer(name)
        return tokenizers[name]

    return open_by_name
