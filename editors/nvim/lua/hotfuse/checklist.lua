-- A buffer that lists items to tick.
local M = {}

---@class hotfuse.Item
---@field title string
---@field figure string
---@field facts string
---@field more string[]
---@field is_ticked? boolean nil for advice, which cannot be ticked
---@field is_open? boolean

local namespace = vim.api.nvim_create_namespace("hotfuse.checklist")
local DIFF_GROUPS = { ["+"] = "Added", ["-"] = "Removed" }
local INDENTATION = (" "):rep(6)

--- A scratch buffer in a split, which `q` closes.
function M.scratch(lines)
  vim.cmd("botright new")
  local buffer = vim.api.nvim_get_current_buf()
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, lines)
  for option, value in pairs({ buftype = "nofile", bufhidden = "wipe", swapfile = false, modifiable = false, filetype = "hotfuse" }) do
    vim.bo[buffer][option] = value
  end
  vim.wo[0][0].number, vim.wo[0][0].linebreak, vim.wo[0][0].breakindent = false, true, true
  vim.keymap.set("n", "q", "<Cmd>close<CR>", { buffer = buffer })
  return buffer
end

--- Gives the item of each line.
local function draw(buffer, list)
  local lines, groups, owners = {}, {}, {}
  local function add(text, group, item)
    table.insert(lines, (text:gsub("%c", " ")))
    groups[#lines], owners[#lines] = group, item
  end
  add(list.title, "Title")
  add("x tick   <Tab> see more   " .. list.keys .. "   q close", "Comment")
  for _, line in ipairs(list.header or {}) do
    add(line)
  end
  list.first_row = #lines + 2
  for _, item in ipairs(list.items) do
    add("")
    local box = item.is_ticked == nil and "   " or item.is_ticked and "[x]" or "[ ]"
    add(("%s   %s%s"):format(box, item.figure, item.title), nil, item)
    add(INDENTATION .. item.facts, "Comment", item)
    for _, line in ipairs(item.is_open and item.more or {}) do
      add(INDENTATION .. line, DIFF_GROUPS[line:sub(1, 1)], item)
    end
  end
  for _, line in ipairs(list.footer) do
    add("")
    add(line, "Comment")
  end
  vim.bo[buffer].modifiable = true
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, lines)
  vim.bo[buffer].modifiable = false
  vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  for row, group in pairs(groups) do
    vim.api.nvim_buf_set_extmark(buffer, namespace, row - 1, 0, { end_col = #lines[row], hl_group = group })
  end
  return owners
end

---@param list { title: string, keys: string, header?: string[], items: hotfuse.Item[], footer: string[] }
---@param apply fun(ticked: hotfuse.Item[]) runs on `a`, after the list has closed
---@param actions table<string, fun(item: hotfuse.Item)> by key
function M.open(list, apply, actions)
  local buffer = M.scratch({})
  local owners = draw(buffer, list)
  local function redrawn(change)
    return function(item)
      change(item)
      owners = draw(buffer, list)
    end
  end
  actions.x = redrawn(function(item)
    if item.is_ticked ~= nil then
      item.is_ticked = not item.is_ticked
    end
  end)
  actions["<Tab>"] = redrawn(function(item)
    item.is_open = not item.is_open
  end)
  for key, action in pairs(actions) do
    vim.keymap.set("n", key, function()
      local item = owners[vim.fn.line(".")]
      return item and action(item)
    end, { buffer = buffer, nowait = true })
  end
  vim.keymap.set("n", "a", function()
    local ticked = vim.tbl_filter(function(item)
      return item.is_ticked
    end, list.items)
    if #ticked == 0 then
      return require("hotfuse.server").tell("tick an item with x first")
    end
    vim.cmd.close()
    apply(ticked)
  end, { buffer = buffer, nowait = true })
  vim.api.nvim_win_set_cursor(0, { math.min(list.first_row, vim.fn.line("$")), 0 })
end

return M
