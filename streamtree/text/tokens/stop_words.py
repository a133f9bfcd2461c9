"""Function words of English and Chinese. Negations are left out of the lists, as they can decide a class.

A stored model does not hold these lists, so a change here needs a new edition in `tokenizer`.
"""

_ENGLISH = """
a an the this that these those each every either some any such both all other another
i me my mine myself we us our ours ourselves you your yours yourself yourselves
he him his himself she her hers herself it its itself they them their theirs themselves
who whom whose which what when where why how whether
am is are was were be been being have has had having do does did doing
can could may might must shall should will would
and or but if then than as because while although though so yet also too very just only even
of in on at by for with to from into onto upon about over under between among through during
before after above below up down out off again here there
s t d m ll re ve
"""

_CHINESE = """
的 地 得 了 着 过 之 所 吗 呢 吧 啊 呀 嘛 啦 哦
我 你 您 他 她 它 我们 你们 他们 她们 它们 咱们 自己 其 其他 其中
这 那 这个 那个 这些 那些 这样 那样 这种 那种 这里 那里 此 该 各 每 某 一个 一些 个 些 等
谁 哪 什么 怎么 怎样 为什么
是 有 会 能 要 可以 将 已 已经 就 都 也 还 又 再 才 很 更 最 只 便 则 却
和 与 及 以及 或 或者 而 而且 并 并且 但 但是 可是 然而 因为 所以 因此 如果 虽然 于是 然后 就是 还是
在 于 从 向 对 对于 关于 把 被 给 让 为 为了 以 由 由于 到 跟 按 按照 通过 上 下 中 里
"""

FIRST_STOP_WORDS = frozenset((_ENGLISH + _CHINESE).split())
# Without these, "prices went up" would be "prices went down".
_OPPOSITES = {"up", "down", "above", "below", "over", "under", "before", "after", "off"}
STOP_WORDS = FIRST_STOP_WORDS - _OPPOSITES
