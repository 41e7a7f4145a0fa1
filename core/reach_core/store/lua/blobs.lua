-- When each folder of the blob store expires. A folder is entered here before anything is written to it.

function op.keep_folder(a)
  write('ZADD', 'blobs', 'GT', now + a.keep, a.folder)
end

function op.discard_folder(a)
  write('ZADD', 'blobs', now, a.folder)
end

function op.folder_is_kept(a)
  return tonumber(read('ZSCORE', 'blobs', a.folder) or 0) > now
end

function op.expired_folders(a)
  return read('ZRANGE', 'blobs', 0, now, 'BYSCORE', 'LIMIT', 0, a.count)
end

function op.forget_folder(a)
  if tonumber(read('ZSCORE', 'blobs', a.folder) or 0) <= now then write('ZREM', 'blobs', a.folder) end
end
