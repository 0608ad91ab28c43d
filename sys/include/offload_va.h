/* The virtual-address extension of liboffload, from LLVM pull request 172232.
 *
 * That pull request was closed without being merged, so no release has any of this.
 */
#pragma once

#include <OffloadAPI.h>

/* The patch inserts its query into ol_device_info_t, and moves every later one up by 1. It has a
 * type of its own here, because a stock library takes the same number for another query. */
typedef enum ol_va_device_info_t {
  OL_DEVICE_INFO_IS_VA_SUPPORTED = 19,
} ol_va_device_info_t;

/* Maps Size bytes, rounded up to whole pages. Wanted is only a hint, and must not be null. */
ol_result_t olMemVAMap(ol_device_handle_t Device, void *Wanted, size_t Size, void **Address,
                       size_t *MappedSize);
ol_result_t olMemVAMapWithCodeLoc(ol_device_handle_t Device, void *Wanted, size_t Size,
                                  void **Address, size_t *MappedSize,
                                  ol_code_location_t *CodeLocation);

ol_result_t olMemVAUnmap(ol_device_handle_t Device, void *Address, size_t MappedSize);
ol_result_t olMemVAUnmapWithCodeLoc(ol_device_handle_t Device, void *Address, size_t MappedSize,
                                    ol_code_location_t *CodeLocation);
