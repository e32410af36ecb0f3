-- Shades hot expressions.
local server = require("hotfuse.server")

local M = {}

local namespace = vim.api.nvim_create_namespace("hotfuse.heat")
local group = vim.api.nvim_create_augroup("hotfuse.heat", {})
--- The set of the buffers that are shaded.
local shaded = {}

local HOT_COLOR = 0xff6a28
--- How much of the hot colour is mixed into the background at each level.
local STRENGTHS = { 0.1, 0.18, 0.3, 0.45 }
local TERMINAL_COLORS = { dark = { 236, 58, 94, 88 }, light = { 230, 223, 216, 210 } }

--- Mixes the hot colour into `base`, one channel at a time.
local function blend(base, strength)
  local mixed = 0
  for _, unit in ipairs({ 0x10000, 0x100, 1 }) do
    local from = math.floor(base / unit) % 256
    local to = math.floor(HOT_COLOR / unit) % 256
    mixed = mixed + math.floor(from + (to - from) * strength) * unit
  end
  return mixed
end

local function define_highlights()
  local base = vim.api.nvim_get_hl(0, { name = "Normal", link = false }).bg
    or (vim.o.background == "dark" and 0x1e1e1e or 0xffffff)
  for level, strength in ipairs(STRENGTHS) do
    local colors = { bg = blend(base, strength), ctermbg = TERMINAL_COLORS[vim.o.background][level] }
    vim.api.nvim_set_hl(0, "HotfuseHeat" .. level, vim.tbl_extend("keep", colors, { default = true }))
  end
end

local function refresh(client, buffer)
  server.send(client, "heat", { uri = vim.uri_from_bufnr(buffer) }, function(heat)
    if not heat or not vim.api.nvim_buf_is_loaded(buffer) then
      return
    end
    -- After an edit, a newer request is on its way.
    if heat.version ~= vim.lsp.util.buf_versions[buffer] then
      return
    end
    vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
    for _, shade in ipairs(heat.shades) do
      local row = shade.range.start.line
      local line = vim.api.nvim_buf_get_lines(buffer, row, row + 1, false)[1] or ""
      local function column(position)
        return vim.str_byteindex(line, client.offset_encoding, position.character, false)
      end
      vim.api.nvim_buf_set_extmark(buffer, namespace, row, column(shade.range.start), {
        end_col = column(shade.range["end"]),
        hl_group = "HotfuseHeat" .. shade.level,
        strict = false,
        invalidate = true,
      })
    end
  end)
end

function M.attach(client, buffer)
  shaded[buffer] = true
  refresh(client, buffer)
end

function M.refresh_all(client_id)
  local client = vim.lsp.get_client_by_id(client_id)
  for buffer in pairs(client and client.attached_buffers or {}) do
    if shaded[buffer] then
      refresh(client, buffer)
    end
  end
end

define_highlights()
vim.api.nvim_create_autocmd("ColorScheme", { group = group, callback = define_highlights })
vim.api.nvim_create_autocmd("LspNotify", {
  group = group,
  callback = function(event)
    local client = vim.lsp.get_client_by_id(event.data.client_id)
    if client and client.name == "hotfuse" and event.data.method == "textDocument/didChange" then
      local buffer = vim.uri_to_bufnr(event.data.params.textDocument.uri)
      if shaded[buffer] then
        refresh(client, buffer)
      end
    end
  end,
})

return M
