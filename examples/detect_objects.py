"""DETR on a photo, with `sl.heads.detr` in the place of transformers' `post_process_object_detection`.

pip install torch torchvision transformers timm pillow
python examples/detect_objects.py photo.jpg
"""

import sys
from importlib.resources import files

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import shortlist as sl

MODEL = "facebook/detr-resnet-50"
THRESHOLD = 0.9

photo = Image.open(sys.argv[1] if sys.argv[1:] else files("shortlist.cli") / "sample" / "coffee.jpg").convert("RGB")
size = (photo.height, photo.width)
processor = AutoImageProcessor.from_pretrained(MODEL)
model = AutoModelForObjectDetection.from_pretrained(MODEL)
with torch.inference_mode():
    output = model(**processor(photo, return_tensors="pt"))

batch = sl.heads.detr(output.logits, output.pred_boxes, score_threshold=THRESHOLD)
(found,) = batch.to_image((1, 1), size, fit="stretch").unpadded()
for label, score, box in zip(found.classes.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True):
    print(f"{model.config.id2label[label]:<14} {score:.3f}  {[round(edge) for edge in box]}")

# The stock code lists detections by query rather than by score, and lets boxes reach outside the photo.
(stock,) = processor.post_process_object_detection(output, threshold=THRESHOLD, target_sizes=[size])
by_query = found.indices.argsort()
clipped = stock["boxes"].clamp(min=0).minimum(torch.tensor([photo.width, photo.height] * 2))
assert torch.equal(found.classes[by_query], stock["labels"])
torch.testing.assert_close(found.scores[by_query], stock["scores"])
torch.testing.assert_close(found.boxes[by_query], clipped, rtol=0, atol=1e-3)
print("\nThe same detections as post_process_object_detection.")
