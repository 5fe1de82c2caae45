// The greatest value along a ray, for both of the graphics examples. It follows brickcache's view.glsl.
// `place` is from -0.5 to 0.5 across the picture, `angles` turn the camera, and `window` has the values of black and white.
float maximum_at(vec2 place, vec2 angles, float pixels, vec2 window) {
  vec3 size = bc_view.shape * bc_view.spacing;
  vec3 right = vec3(cos(angles.x), 0, sin(angles.x));
  vec3 forward = vec3(-sin(angles.x) * cos(angles.y), sin(angles.y), cos(angles.x) * cos(angles.y));
  vec3 origin = (size / 2 + (right * place.x + cross(forward, right) * place.y) * length(size)) / bc_view.spacing;
  vec3 direction = (forward + 1e-9) / bc_view.spacing;
  vec3 near = min(-origin / direction, (bc_view.shape - origin) / direction);
  vec3 far = max(-origin / direction, (bc_view.shape - origin) / direction);
  float leave = min(min(far.x, far.y), far.z);

  int level = bc_level_for(length(size) / pixels);
  float stride = bc_level_at(level).voxel_size / 2;
  float best = window.x;
  bc_Brick brick;
  bool matters = false;
  // One loop, not one for bricks around one for samples: NVIDIA's OpenGL would run that many times slower.
  for (float t = max(max(near.x, near.y), near.z), end = t; t < leave;) {
    if (t >= end) {
      brick = bc_find(origin + direction * t, level);
      end = min(max(bc_exit(brick, origin, direction), t + stride / 2), leave);
      matters = !brick.empty && brick.range.y > best;
    }
    if (matters) best = max(best, bc_trilinear(brick, origin + direction * t));
    t += matters ? stride : ceil((end - t) / stride) * stride;
  }
  return min((best - window.x) / (window.y - window.x), 1);
}
