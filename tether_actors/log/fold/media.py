"""The built-in message projection: taking media out of what a model is sent."""

from collections.abc import Iterable, Iterator, Mapping

import attrs

from tether_actors.log.values.event_type import MessageProjection
from tether_actors.log.values.messages import Block, Media, Message, ToolResult
from tether_actors.log.values.vocabulary import MEDIA_OFFLOAD, MediaOffload


def media_in(content: tuple[Block, ...]) -> Iterator[Media]:
    for block in content:
        if isinstance(block, Media):
            yield block
        elif isinstance(block, ToolResult):
            yield from media_in(block.content)


def _with_media(content: tuple[Block, ...], media: Iterator[Media]) -> list[Block]:
    def rebuilt(block: Block) -> Block:
        if isinstance(block, ToolResult):
            return attrs.evolve(block, content=_with_media(block.content, media))
        return next(media) if isinstance(block, Media) else block

    return [rebuilt(block) for block in content]


def with_media(message: Message, media: Iterable[Media]) -> Message:
    return attrs.evolve(message, content=_with_media(message.content, iter(media)))


def with_data(message: Message, texts: Mapping[str, str]) -> Message:
    """With the data that `texts` has, by digest, for its media that are not offloaded."""

    def filled(media: Media) -> Media:
        text = None if media.offloaded or media.data is not None else texts.get(media.digest or "")
        return media if text is None else attrs.evolve(media, data=text, digest=None)

    return with_media(message, map(filled, media_in(message.content)))


def offloaded(message: Message, indexes: Iterable[int]) -> Message:
    media = list(media_in(message.content))
    for index in indexes:
        media[index] = attrs.evolve(media[index], data=None, offloaded=True)
    return with_media(message, media)


def _offload(payload: MediaOffload, visible: Mapping[int, Message]) -> dict[int, Message]:
    if not payload.targets or not all(target.indexes for target in payload.targets):
        raise ValueError("it names no media")
    changed: dict[int, Message] = {}
    for target in payload.targets:
        if target.seq not in visible or target.seq in changed:
            raise ValueError(f"seq {target.seq} is not a visible message, or is named twice")
        message = visible[target.seq]
        loaded = {index for index, media in enumerate(media_in(message.content)) if not media.offloaded}
        for index in target.indexes:
            if index not in loaded:
                raise ValueError(f"the message at seq {target.seq} has no media {index} left to offload")
            loaded.remove(index)
        changed[target.seq] = offloaded(message, target.indexes)
    return changed


OFFLOAD_PROJECTION = MessageProjection(MEDIA_OFFLOAD, _offload)
