"""The text forest, its Tr-K features, and keywords.

A text passes through `tokens`, `features` and `models`. "The paper" is that of Sun, Li and Bian, whose
method TRk-SW-RF has two parts: Tr-K makes the features, and SW selects and weights the trees.
"""

from streamtree.text.classifier import TextForestClassifier
from streamtree.text.explanation import Explanation
from streamtree.text.keywords import extract_keywords
from streamtree.text.tokens.tokenizer import tokenize
from streamtree.text.trk import TrKVectorizer

__all__ = ["Explanation", "TextForestClassifier", "TrKVectorizer", "extract_keywords", "tokenize"]
