"""The text forest, its Tr-K features, and keywords."""

from streamtree.text.classifier import TextForestClassifier
from streamtree.text.explanation import Explanation
from streamtree.text.keywords import extract_keywords
from streamtree.text.tokens.tokenizer import tokenize
from streamtree.text.trk import TrKVectorizer

__all__ = ["Explanation", "TextForestClassifier", "TrKVectorizer", "extract_keywords", "tokenize"]
