"""Detection in plain NumPy, one candidate at a time. It follows the documented rules and shares no code with them."""

import collections

import numpy as np

quietly = np.errstate(all="ignore")


def real(array):
    """The float32 numbers that an array, or a Quantized one, stands for."""
    if hasattr(array, "zero_point"):
        return (array.array.astype(np.float32) - np.float32(array.zero_point)) * np.float32(array.scale)
    return np.asarray(array).astype(np.float32)


def exp(x):
    return np.exp(x.astype(np.float64)).astype(np.float32)


@quietly
def corners(boxes, box_format):
    first, second = boxes[..., :2], boxes[..., 2:]
    if box_format == "xywh":
        return np.concatenate([first, first + second], axis=-1)
    if box_format == "cxcywh":
        return np.concatenate([first - second / 2, first + second / 2], axis=-1)
    return boxes[..., [1, 0, 3, 2]] if box_format == "yxyx" else boxes


@quietly
def decode(offsets, priors, variances, coding, box_format="xyxy"):
    step = offsets * variances
    prior = corners(priors, box_format)
    if box_format == "yxyx":
        step = step[..., [1, 0, 3, 2]]
    size = priors[..., 2:] if box_format in ("xywh", "cxcywh") else prior[..., 2:] - prior[..., :2]
    centre = priors[..., :2] if box_format == "cxcywh" else (prior[..., :2] + prior[..., 2:]) / 2
    if coding == "corner":
        return prior + step
    if coding == "corner_size":
        return prior + step * np.concatenate([size, size], axis=-1)
    return corners(np.concatenate([centre + step[..., :2] * size, size * exp(step[..., 2:])], axis=-1), "cxcywh")


@quietly
def final_scores(scores, objectness, activation):
    def sigmoid(x):
        return 1 / (1 + exp(-x))

    if activation == "softmax":
        terms = exp(scores - scores.max(axis=-1, keepdims=True))
        scores = terms / terms.sum(axis=-1, keepdims=True, dtype=np.float64).astype(np.float32)
    elif activation == "sigmoid":
        scores = sigmoid(scores)
    if objectness is None:
        return scores
    return scores * (sigmoid(objectness) if activation else objectness).reshape(*scores.shape[:2], 1)


def iou(box, others):
    width = np.minimum(box[2], others[2]) - np.maximum(box[0], others[0])
    height = np.minimum(box[3], others[3]) - np.maximum(box[1], others[1])
    common = width * height
    union = (box[2] - box[0]) * (box[3] - box[1]) + (others[2] - others[0]) * (others[3] - others[1]) - common
    return np.where((width > 0) & (height > 0), common / union, 0)


@quietly
def greedy(boxes, labels, threshold, eta=1.0):
    """The positions of the survivors among `boxes`, which come best first. Each label has a threshold of its own."""
    number = boxes.dtype.type
    thresholds = collections.defaultdict(lambda: number(threshold))
    rivals = {label: np.empty((4, count), number) for label, count in collections.Counter(labels).items()}
    kept, counts = [], collections.Counter()
    for position, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        if (iou(box, rivals[label][:, : counts[label]]) > thresholds[label]).any():
            continue
        kept.append(position)
        rivals[label][:, counts[label]] = box
        counts[label] += 1
        if thresholds[label] > 0.5:
            thresholds[label] *= number(eta)
    return kept


@quietly
def nms(
    boxes,
    scores,
    iou_threshold,
    *,
    classes=None,
    score_threshold=None,
    max_candidates=None,
    max_detections=None,
    box_format="xyxy",
    eta=1.0,
):
    boxes = corners(boxes if boxes.dtype == np.float64 else real(boxes), box_format)
    if scores.dtype.kind not in "iu" and scores.dtype != np.float64:
        scores = real(scores)
        score_threshold = score_threshold and float(np.float32(score_threshold))
    values = scores.tolist()  # Python compares its integers and floats exactly.
    order = [i for i, value in enumerate(values) if value == value]
    order = [i for i in order if score_threshold is None or values[i] > score_threshold]
    order = np.array(sorted(order, key=lambda i: -values[i])[:max_candidates], np.int64)
    labels = [0] * len(order) if classes is None else classes[order].tolist()
    return order[greedy(boxes[order], labels, iou_threshold, eta)][:max_detections]


def candidates(scores, passes, background, multi_label):
    """The anchors and classes on offer in one image: by falling score, then anchor, then class."""
    offered = ~np.isnan(scores) & (np.arange(scores.shape[1]) != background)
    if not multi_label:
        is_best = offered & (scores == np.where(offered, scores, -np.inf).max(axis=1, keepdims=True))
        offered = is_best & (is_best.cumsum(axis=1) == 1)
    anchors, labels = np.nonzero(offered & passes)
    order = np.argsort(-scores[anchors, labels], kind="stable")
    return anchors[order], labels[order]


def first_of_each(labels, limit):
    """The positions of the first `limit` entries with each label."""
    seen, positions = collections.Counter(), []
    for position, label in enumerate(labels.tolist()):
        seen[label] += 1
        if limit is None or seen[label] <= limit:
            positions.append(position)
    return positions


@quietly
def select(
    boxes,
    scores,
    *,
    background=None,
    score_threshold=0.25,
    iou_threshold=0.45,
    multi_label=False,
    agnostic=False,
    only_classes=None,
    max_candidates=None,
    max_per_class=None,
    max_detections=300,
):
    """The five arrays of `detect`, from xyxy `boxes`, [B, N, 1 or C, 4], and final `scores`."""
    images, count, classes = scores.shape
    boxes = np.broadcast_to(boxes, (images, count, classes, 4))
    foreground = classes - (background is not None)
    background = None if background is None else background % classes
    slots = max_detections
    if slots is None:
        bounds = [count * foreground, None if multi_label else count, max_candidates]
        slots = min(bound for bound in [*bounds, max_per_class and max_per_class * foreground] if bound is not None)
    passes = scores > np.float32(score_threshold)
    if only_classes is not None:
        passes &= np.isin(np.arange(classes), list(only_classes))
    found_boxes, found_scores = np.zeros((images, slots, 4), np.float32), np.zeros((images, slots), np.float32)
    found_classes, found_indices = np.full((2, images, slots), -1, np.int64)
    counts = np.zeros(images, np.int64)
    for image in range(images):
        pairs = np.stack(candidates(scores[image], passes[image], background, multi_label))[:, :max_candidates]
        if iou_threshold is not None:
            rivalry = [0] * pairs.shape[1] if agnostic else pairs[1].tolist()
            pairs = pairs[:, greedy(boxes[image, *pairs], rivalry, iou_threshold)]
        pairs = pairs[:, first_of_each(pairs[1], max_per_class)][:, :max_detections]
        counts[image] = used = pairs.shape[1]
        found_boxes[image, :used], found_scores[image, :used] = boxes[image, *pairs], scores[image, *pairs]
        found_indices[image, :used], found_classes[image, :used] = pairs
    return found_boxes, found_scores, found_classes, found_indices, counts


@quietly
def detection_output(
    loc,
    conf,
    priors,
    arm_conf=None,
    arm_loc=None,
    *,
    nms_threshold,
    background_label_id=0,
    share_location=True,
    code_type="CORNER",
    variance_encoded_in_target=False,
    confidence_threshold=0.0,
    top_k=-1,
    keep_top_k=-1,
    eta=1.0,
    normalized=True,
    input_width=1,
    input_height=1,
    clip_before_nms=False,
    clip_after_nms=False,
    decrease_label_id=False,
    objectness_score=0.0,
):
    images, record = len(conf), 4 if normalized else 5
    count = priors.shape[-1] // record
    conf = real(conf).reshape(images, count, -1)
    classes = conf.shape[2]
    priors = np.broadcast_to(real(priors), (images, *priors.shape[-2:]))
    before, after = (None if limit == -1 else limit for limit in (top_k, keep_top_k))
    rows = []
    for image, scores in enumerate(conf):
        records = priors[image, 0].reshape(count, 1, record)
        boxes = records if normalized else records[..., 1:] / np.float32([input_width, input_height] * 2)
        variances = 1 if variance_encoded_in_target else priors[image, 1, : 4 * count].reshape(count, 1, 4)
        for offsets in [loc] if arm_loc is None else [arm_loc, loc]:
            offsets = real(offsets[image]).reshape(count, 1 if share_location else classes, 4)
            boxes = decode(offsets, boxes, variances, code_type.lower())
            boxes = boxes.clip(0, 1) if clip_before_nms else boxes
        boxes = np.broadcast_to(boxes, (count, classes, 4))
        if arm_conf is not None:
            scores = np.where(real(arm_conf[image]).reshape(count, 2)[:, 1:] < np.float32(objectness_score), 0, scores)
        passes = (np.greater_equal if decrease_label_id else np.greater)(scores, np.float32(confidence_threshold))
        if not normalized:
            passes &= np.cumsum(records[:, :, 0] == -1, axis=0) == 0
        pairs = np.stack(candidates(scores, passes, background_label_id, not decrease_label_id))
        pairs = pairs[:, :before] if decrease_label_id else pairs[:, first_of_each(pairs[1], before)]
        pairs = pairs[:, greedy(boxes[*pairs], pairs[1].tolist(), nms_threshold, eta)][:, :after]
        for prior, label in sorted(pairs.T.tolist(), key=lambda pair: pair[1]):
            box = boxes[prior, label].clip(0, 1) if clip_after_nms else boxes[prior, label]
            rows.append([image, label - decrease_label_id, scores[prior, label], *box])
    capacity = images * (keep_top_k if keep_top_k > 0 else classes * top_k if top_k > 0 else classes * count)
    return padded_rows(rows, capacity)


def padded_rows(rows, capacity):
    return np.float32([*rows, *[[-1, 0, 0, 0, 0, 0, 0]] * (capacity - len(rows))]).reshape(1, 1, capacity, 7)
