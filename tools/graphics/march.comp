#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#define BC_VOXEL_TYPE kVoxelType
layout(constant_id = 0) const int kVoxelType = 0;

#include "client/shading/view.glsl"
#include "tools/graphics/march.glsl"
